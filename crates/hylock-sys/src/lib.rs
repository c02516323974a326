//! The few system calls that hylock needs and no safe crate offers.
