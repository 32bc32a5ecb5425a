//! The encoding of one token.
//!
//! Numbers are LEB128, signed ones zigzagged. The first holds the kind in its low two bits. An offset is given as its
//! distance from that of the token before it in the same loop body, or from the origin for the first.
//!
//! | kind | rest of the first number | then |
//! |---|---|---|
//! | block | length | offset |
//! | strided | length | offset, count, stride |
//! | loop | packed size of the body | offset, count, stride, the tokens of the body, an end |
//! | end | 0 | |

use crate::Run;

const BLOCK: u64 = 0;
const STRIDED: u64 = 1;
const LOOP: u64 = 2;
const END: u64 = 3;

pub enum Token {
    Blocks(Run),
    /// The body's origin moves as the blocks of this run do. Its length is the packed size of the body.
    Loop(Run),
    End,
}

impl Token {
    /// `previous` is the offset of the token before, and becomes this one's.
    #[inline(always)]
    pub fn write(self, previous: &mut i64, out: &mut Vec<u8>) {
        let (kind, run) = match self {
            Self::Blocks(run) => (if run.count == 1 { BLOCK } else { STRIDED }, run),
            Self::Loop(run) => (LOOP, run),
            Self::End => return out.push(END as u8),
        };
        write_unsigned((run.len as u64) << 2 | kind, out);
        write_signed(run.offset.wrapping_sub(std::mem::replace(previous, run.offset)), out);
        if kind != BLOCK {
            write_unsigned(run.count as u64, out);
            write_signed(run.stride, out);
        }
    }

    /// Takes a token off the front of `bytes`. `None` if there is no whole one.
    #[inline(always)]
    pub fn read(previous: &mut i64, bytes: &mut &[u8]) -> Option<Self> {
        let first = read_unsigned(bytes)?;
        let kind = first & 3;
        if kind == END {
            return Some(Self::End);
        }
        *previous = previous.wrapping_add(read_signed(bytes)?);
        let mut run = Run::block(*previous, (first >> 2) as usize);
        if kind != BLOCK {
            run.count = read_unsigned(bytes)? as usize;
            run.stride = read_signed(bytes)?;
        }
        Some(if kind == LOOP { Self::Loop(run) } else { Self::Blocks(run) })
    }
}

#[inline(always)]
fn write_unsigned(mut value: u64, out: &mut Vec<u8>) {
    if (0x80..0x4000).contains(&value) {
        return out.extend_from_slice(&[value as u8 | 0x80, (value >> 7) as u8]);
    }
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline(always)]
fn write_signed(value: i64, out: &mut Vec<u8>) {
    write_unsigned(((value << 1) ^ (value >> 63)) as u64, out);
}

#[inline(always)]
fn read_unsigned(bytes: &mut &[u8]) -> Option<u64> {
    let (mut value, mut shift) = (0, 0);
    while shift < u64::BITS {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
        shift += 7;
    }
    None
}

#[inline(always)]
fn read_signed(bytes: &mut &[u8]) -> Option<i64> {
    read_unsigned(bytes).map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
}
