//! Minimal HTTP/1.1 for the driver and the upstream, which must use less CPU than the measured gateway.

use anyhow::{Context, Result};
use bytes::Buf;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub struct Connection {
    stream: TcpStream,
    buffer: Vec<u8>,
}

pub struct Message<'a> {
    pub head: &'a str,
    pub body: &'a [u8],
}

impl Connection {
    pub fn new(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self { stream, buffer: Vec::with_capacity(2048) })
    }

    /// Appends `content-length` to `head`, and sends it with `body` in one vectored write if possible.
    pub async fn send_message(&mut self, head: &str, body: [&[u8]; 3]) -> Result<()> {
        let length: usize = body.iter().map(|part| part.len()).sum();
        let head = format!("{head}content-length: {length}\r\n\r\n");
        let mut message = Buf::chain(head.as_bytes(), body[0]).chain(body[1]).chain(body[2]);
        Ok(self.stream.write_all_buf(&mut message).await?)
    }

    /// Assumes that the peer does not pipeline, so that `buffer` holds at most one message.
    pub async fn receive_message(&mut self) -> Result<Message<'_>> {
        self.buffer.clear();
        let body_offset = loop {
            self.fill_buffer().await?;
            if let Some(offset) = memchr::memmem::find(&self.buffer, b"\r\n\r\n") {
                break offset + 4;
            }
        };
        let head = str::from_utf8(&self.buffer[..body_offset])?;
        if find_header(head, "transfer-encoding").is_some() {
            return self.receive_chunks(body_offset).await;
        }
        let length: usize = find_header(head, "content-length").map_or(Ok(0), str::parse)?;
        self.buffer.reserve((body_offset + length).saturating_sub(self.buffer.len()));
        while self.buffer.len() < body_offset + length {
            self.fill_buffer().await?;
        }
        split_message(&self.buffer, body_offset)
    }

    async fn receive_chunks(&mut self, body_offset: usize) -> Result<Message<'_>> {
        while !self.buffer.ends_with(b"\r\n0\r\n\r\n") {
            self.fill_buffer().await?;
        }
        let (mut read_offset, mut write_offset) = (body_offset, body_offset);
        while let Ok(httparse::Status::Complete((size_line_bytes, chunk_bytes @ 1..))) =
            httparse::parse_chunk_size(&self.buffer[read_offset..])
        {
            let data_offset = read_offset + size_line_bytes;
            let data_end = data_offset + chunk_bytes as usize;
            self.buffer.copy_within(data_offset..data_end, write_offset);
            read_offset = data_end + "\r\n".len();
            write_offset += chunk_bytes as usize;
        }
        split_message(&self.buffer[..write_offset], body_offset)
    }

    /// Sends `body` as the only event of a chunked SSE stream.
    pub async fn send_event(&mut self, head: &str, body: [&[u8]; 3]) -> Result<()> {
        let event_prefix = "event: message\ndata: ";
        let chunk_bytes = event_prefix.len() + body.iter().map(|part| part.len()).sum::<usize>() + 2;
        let head = format!("{head}transfer-encoding: chunked\r\n\r\n{chunk_bytes:x}\r\n{event_prefix}");
        let message = Buf::chain(head.as_bytes(), body[0]).chain(body[1]).chain(body[2]);
        Ok(self.stream.write_all_buf(&mut message.chain(&b"\n\n\r\n0\r\n\r\n"[..])).await?)
    }

    async fn fill_buffer(&mut self) -> Result<()> {
        let read_bytes = self.stream.read_buf(&mut self.buffer).await?;
        (read_bytes > 0).then_some(()).context("the peer closed the connection")
    }
}

/// Splits `bytes` at `body_offset`. For an SSE stream, `body` starts at the data of the first event.
fn split_message(bytes: &[u8], body_offset: usize) -> Result<Message<'_>> {
    let (head, body) = bytes.split_at(body_offset);
    let data_offset =
        body.get(..64).filter(|_| body[0] != b'{').and_then(|prefix| memchr::memmem::find(prefix, b"data: "));
    Ok(Message { head: str::from_utf8(head)?, body: data_offset.map_or(body, |offset| &body[offset + 6..]) })
}

pub fn find_header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = head.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
}
