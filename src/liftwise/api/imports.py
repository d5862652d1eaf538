"""The lock under which the Python API imports its heavy modules.

pandas, NumPy and SQLAlchemy are imported on first use, so that `liftwise ls` starts quickly. Their modules import
each other in circles, and two threads that enter a circle at different places can each see a half-imported module.
"""

from threading import RLock

IMPORT_LOCK = RLock()
