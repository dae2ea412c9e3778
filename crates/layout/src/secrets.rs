//! Credentials in arguments.
