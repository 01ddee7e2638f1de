"""How long streams and calls wait for each other, in seconds.

They are read each time that they are used, so a test can shorten them, as in
`timers.patience = 1`. All the workers of a site must have the same values.
"""

# Between the heartbeats of a quiet stream.
heartbeat: float = 15
# The same on WSGI, where only a write shows that the client has gone, and a thread is at stake.
thread_heartbeat: float = 1
# Between a running call's signs of life, for a stream that follows it from another worker.
sign_of_life: float = 2
# Without a sign of life for this long, a call counts as lost with its worker.
patience: float = 10
# Between checks on whether a question still waits for its answer.
question_check: float = 3
# A write that has waited this long shows that the client has stopped reading.
stall: float = 10
# A running task's worker renews its lease well within this. Half as long after, the task is lost.
task_lease: float = 12
