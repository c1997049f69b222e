use bytes::{Bytes, BytesMut};
use memchr::{memchr, memmem};
use tokio::io::{AsyncRead, AsyncReadExt};

/// One whole command or reply.
pub(super) struct Frame(pub(super) Bytes);

impl Frame {
    pub(super) fn contains(&self, bytes: &[u8]) -> bool {
        memmem::find(&self.0, bytes).is_some()
    }

    pub(super) fn is_subscribe(&self) -> bool {
        self.starts_with_any(&["subscribe", "psubscribe", "ssubscribe"])
    }

    pub(super) fn is_published_message(&self) -> bool {
        self.starts_with_any(&["message", "pmessage", "smessage"])
    }

    /// The first word of an array is on its third line, after two lengths.
    fn starts_with_any(&self, words: &[&str]) -> bool {
        let first = self.0.split(|&byte| byte == b'\n').nth(2).unwrap_or_default().trim_ascii_end();
        words.iter().any(|word| first.eq_ignore_ascii_case(word.as_bytes()))
    }
}

/// Splits a stream into RESP frames. Any other protocol, such as TLS, passes in the pieces that arrive.
pub(super) struct Frames<R> {
    source: R,
    buffer: BytesMut,
    /// How much of the current frame has been scanned, and how many of its elements remain.
    scanned: usize,
    remaining: usize,
    is_opaque: bool,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    pub(super) fn new(source: R) -> Self {
        Self { source, buffer: BytesMut::new(), scanned: 0, remaining: 1, is_opaque: false }
    }

    pub(super) async fn next(&mut self) -> Option<Frame> {
        loop {
            if let Some(length) = self.scan() {
                (self.scanned, self.remaining) = (0, 1);
                return Some(Frame(self.buffer.split_to(length).freeze()));
            }
            self.buffer.reserve(16 * 1024);
            self.source.read_buf(&mut self.buffer).await.ok().filter(|&read| read > 0)?;
        }
    }

    /// The length of the first frame, once all of it is here.
    fn scan(&mut self) -> Option<usize> {
        while self.remaining > 0 {
            let rest = self.buffer.get(self.scanned..)?;
            let kind = *rest.first()?;
            self.is_opaque |= !b"+-:_#,($!=*~>%".contains(&kind);
            if self.is_opaque {
                return Some(self.buffer.len());
            }
            let line = &rest[..=memchr(b'\n', rest)?];
            // A nil has the length -1.
            let length =
                str::from_utf8(line[1..].trim_ascii_end()).ok().and_then(|text| text.parse::<usize>().ok());
            self.scanned += line.len();
            self.remaining -= 1;
            match (kind, length) {
                (b'$' | b'!' | b'=', Some(bytes)) => self.scanned += bytes + b"\r\n".len(),
                (b'*' | b'~' | b'>', Some(elements)) => self.remaining += elements,
                (b'%', Some(pairs)) => self.remaining += 2 * pairs,
                _ => {}
            }
        }
        (self.scanned <= self.buffer.len()).then_some(self.scanned)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn frames_are_whole_however_the_bytes_arrive() {
        let sent = [
            "+OK\r\n",
            "$-1\r\n",
            "*2\r\n$3\r\n\r\n*\r\n*1\r\n:1\r\n",
            "%1\r\n+a\r\n_\r\n",
            "*0\r\n",
            "$0\r\n\r\n",
        ];
        for piece in [1, 3, 100] {
            let (mut writer, reader) = tokio::io::duplex(piece);
            tokio::spawn(async move { writer.write_all(sent.concat().as_bytes()).await });
            let mut frames = Frames::new(reader);
            for frame in sent {
                assert_eq!(frames.next().await.unwrap().0, frame);
            }
            assert!(frames.next().await.is_none());
        }
    }
}
