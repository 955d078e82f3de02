//! Writes newline-delimited messages, blocking the calling thread.

use std::io::{self, Write};

/// Writes `message` to the client. Exits the process if the client has closed its end of stdout.
pub fn write_to_client(message: &[u8]) {
    if write_line(&mut io::stdout().lock(), message).is_err() {
        std::process::exit(0);
    }
}

/// Appends the newline first, so that a message takes one system call.
pub fn write_line(writer: &mut impl Write, message: &[u8]) -> io::Result<()> {
    writer.write_all(&[message, b"\n"].concat())
}
