"""Under `--reuse`, a worker takes stock of what each case reads, and keeps what references answer."""
