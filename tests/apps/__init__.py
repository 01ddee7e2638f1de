"""One site per host, all with the same server, mounts and users, so one suite tests them all.

`/login/<name>` logs in. alice is an administrator. `/page` is an ordinary page.
"""
