//! The two kinds of protobuf field that etcd's messages use: numbers and byte strings.

use anyhow::{Context, Result, bail};

const NUMBER: u64 = 0;
const BYTES: u64 = 2;

#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn number(self, field: u64, value: u64) -> Message {
        self.varint(field << 3 | NUMBER).varint(value)
    }

    pub fn bytes(self, field: u64, value: impl AsRef<[u8]>) -> Message {
        let mut message = self.varint(field << 3 | BYTES).varint(value.as_ref().len() as u64);
        message.0.extend_from_slice(value.as_ref());
        message
    }

    fn varint(mut self, mut value: u64) -> Message {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// The number at the end of a path of fields through nested messages. One that is absent is 0.
pub fn number_at(mut message: &[u8], path: &[u64]) -> Result<u64> {
    while !message.is_empty() {
        let (key, value) = (take_varint(&mut message)?, take_varint(&mut message)?);
        let inner = match key & 7 {
            NUMBER => &[][..],
            BYTES => message.split_off(..value as usize).context("a field is cut short")?,
            kind => bail!("a field of kind {kind}"),
        };
        match path {
            [field] if *field == key >> 3 => return Ok(value),
            [field, rest @ ..] if *field == key >> 3 => return number_at(inner, rest),
            _ => {}
        }
    }
    Ok(0)
}

fn take_varint(bytes: &mut &[u8]) -> Result<u64> {
    let last = bytes.iter().position(|byte| byte & 0x80 == 0).context("a number is cut short")?;
    let digits = bytes.split_off(..=last).unwrap_or_default();
    Ok(digits.iter().rfold(0, |value, digit| value << 7 | u64::from(digit & 0x7f)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_writes_and_reads_the_example_in_the_encoding_guide() {
        let message = Message::default().bytes(3, Message::default().number(1, 150));
        assert_eq!(message.0, [0x1a, 0x03, 0x08, 0x96, 0x01]);
        assert_eq!(number_at(&message.0, &[3, 1]).unwrap(), 150);
        assert_eq!(number_at(&message.0, &[3, 2]).unwrap(), 0);
        assert!(number_at(&message.0[..4], &[3, 1]).is_err());
    }
}
