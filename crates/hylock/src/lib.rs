//! Locks for Linux hosts that share a disk.
