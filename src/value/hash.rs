//! Hashes that are the same on every machine and in every release. Stores hold them, so none may change.

use sha2::{Digest, Sha256};

use super::{Item, codec};

fn first_128_bits(bytes: &[u8]) -> [u8; 16] {
    let hash = Sha256::digest(bytes);
    std::array::from_fn(|index| hash[index])
}

pub(crate) fn stable_hash(bytes: &[u8]) -> u64 {
    (u128::from_be_bytes(first_128_bits(bytes)) >> 64) as u64
}

/// 32 hex digits.
pub(crate) fn hex_hash(bytes: &[u8]) -> String {
    format!("{:032x}", u128::from_be_bytes(first_128_bits(bytes)))
}

/// Stands in for an item where only equality matters.
pub(crate) fn digest(item: &Item) -> [u8; 16] {
    first_128_bits(&codec::item_bytes(item))
}

pub(crate) fn hex_digest(item: &Item) -> String {
    hex_hash(&codec::item_bytes(item))
}

/// 32 hex digits that stand for these parts. Each is hashed with its length, so `a, bc` differs from `ab, c`.
pub(crate) fn name_of(parts: &[&str]) -> String {
    let mut bytes = Vec::new();
    parts.iter().for_each(|part| codec::put_bytes(&mut bytes, part.as_bytes()));
    hex_hash(&bytes)
}
