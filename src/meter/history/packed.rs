//! Calls as records of one width. They are nearly all of the history, and every report loads them all.

use serde::{Deserialize, Deserializer, Serializer, de};

use super::{Entry, Purpose, Witness};
use crate::amount::Tokens;
use crate::clock::Time;
use crate::ids::Key;
use crate::meter::Usage;

/// Little-endian 64-bit numbers; the last holds the model and the small fields.
const NUMBERS: usize = 9;
const PURPOSES: [Purpose; 3] = [Purpose::Turn, Purpose::Compaction, Purpose::Advisor];
const WITNESSES: [Witness; 6] = [
    Witness::Own,
    Witness::Echo,
    Witness::AgentResult,
    Witness::Copy,
    Witness::Counter,
    Witness::OpeningCounter,
];

pub fn serialize<S: Serializer>(calls: &[Entry], serializer: S) -> Result<S::Ok, S::Error> {
    let pack = |call: &Entry| {
        let Usage { input, cache_write, cache_read, output } = call.usage;
        let small = u64::from(call.model) << 32
            | (call.purpose as u64) << 16
            | (call.witness as u64) << 8
            | u64::from(call.has_request_id);
        [
            call.key.0,
            call.message.0,
            call.at.0,
            input.0,
            cache_write.0,
            cache_read.0,
            output.0,
            call.context.0,
            small,
        ]
        .map(u64::to_le_bytes)
    };
    serializer.serialize_bytes(calls.iter().map(pack).collect::<Vec<_>>().as_flattened().as_flattened())
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Entry>, D::Error> {
    let records = <&[u8]>::deserialize(deserializer)?.as_chunks::<8>().0.as_chunks::<NUMBERS>().0;
    let mut calls = Vec::with_capacity(records.len());
    for record in records {
        calls.push(
            unpack(record.map(u64::from_le_bytes))
                .ok_or_else(|| de::Error::custom("unknown kind of call"))?,
        );
    }
    Ok(calls)
}

fn unpack([key, message, at, counts @ .., small]: [u64; NUMBERS]) -> Option<Entry> {
    let [input, cache_write, cache_read, output, context] = counts.map(Tokens);
    let [has_request_id, witness, purpose, ..] = small.to_le_bytes();
    Some(Entry {
        key: Key(key),
        message: Key(message),
        has_request_id: has_request_id != 0,
        at: Time(at),
        usage: Usage { input, cache_write, cache_read, output },
        context,
        model: (small >> 32) as u32,
        purpose: *PURPOSES.get(usize::from(purpose))?,
        witness: *WITNESSES.get(usize::from(witness))?,
    })
}
