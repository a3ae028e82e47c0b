"""Looking after a running study: rebuilds, backups, dead letters, and what is held on a person."""
