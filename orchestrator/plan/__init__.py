"""A case resolved once: its sides, its data, what is expected and its checks. All that runs it reads only this."""
