# Django's settings belong to a whole process, so test_admin.py runs these in one of their own.
collect_ignore = ["in_django"]
