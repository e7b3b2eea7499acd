//! Whether a commit fits a store.

use crate::store::{Limits, Write};
use crate::{Error, Result};

pub(crate) fn check_limits(writes: &[Write], limits: Limits) -> Result<()> {
    let mut total = 0;
    for write @ Write { address, .. } in writes {
        let size = write.record().map_or(address.pk.len() + address.sk.len(), |record| record.size(address));
        if size > limits.record_bytes {
            let limit = limits.record_bytes / 1024;
            return Err(Error::too_large(format_args!(
                "`{address}` would be {size} bytes, and the limit is {limit} KB"
            )));
        }
        total += size;
    }
    if writes.len() > limits.commit_writes || total > limits.commit_bytes {
        return Err(Error::too_large(format_args!(
            "{} writes of {total} bytes do not fit one commit",
            writes.len()
        )));
    }
    Ok(())
}
