"""The kernel language, its IR, passes, schedules and emitters. Nothing here knows any statistics."""
