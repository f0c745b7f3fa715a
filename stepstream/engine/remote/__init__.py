"""Running one task of a run in another process. How the two reach each other is left to the caller.

Where the run is, which stays the thread's only writer:

    placement   the middleware that hands a placed node's attempts to a dispatcher
    task        `RemoteTask`, which takes what the worker reports into the run's stream and log

On the worker:

    mirror      reads the task's input from the thread's log
    worker      makes the attempt, and reports what it emits, records and returns

`reports` has the messages between the two.
"""
