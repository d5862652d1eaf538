# `liftwise report` builds this now; `liftwise schedule` builds and delivers it when it is due.
title: The shop's experiments
status: [planned, running, ended, decided]  # or pick by experiments, tags or owners
cron: 0 9 * * MON
timezone: Europe/Berlin
# site_url: https://experiments.example.com
# deliver:
#   email:
#     to: [product@example.com]
#     sender: liftwise@example.com
#     smtp: ${SMTP_URL}
#   slack: ${SLACK_WEBHOOK_URL}
