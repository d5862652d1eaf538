from liftwise.cli import main

main()
