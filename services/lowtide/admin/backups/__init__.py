"""Backups, the archive's snapshots, the journal of erasures, and the restore that joins them."""
