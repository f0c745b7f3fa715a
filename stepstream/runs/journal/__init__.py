"""The stored parts of a run, from which any number of readers can follow it.

entries   how parts are kept: most as JSON, and states as differences
appender  gathers a run's parts into groups, and stores each in one of the run's commits
early     which chunks this process's readers may have before they are stored
pacer     times the commits, so that each takes many chunks
notifier  tells this process's readers when a journal has grown
follower  reads a journal from any point, and goes on with the run
"""
