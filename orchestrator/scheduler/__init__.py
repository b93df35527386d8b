"""These modules decide where and when a task runs, and supervise the workers."""
