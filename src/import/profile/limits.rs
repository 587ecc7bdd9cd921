//! Limits on a profile, far above those of real ones. They keep a damaged file from taking all memory.

use std::path::Path;

use anyhow::{Result, ensure};

const MAX_FILE_BYTES: u64 = 64 << 30;
pub const MAX_RANKS: u32 = 1 << 20;
/// Of all the process groups of one file together, since a short text can stand for a long list.
pub const MAX_GROUP_MEMBERS: u64 = 1 << 24;
/// In one file.
pub const MAX_DEVICES: usize = 1 << 16;
/// Of one GPU. Kernels differ by name, stream and metadata.
const MAX_KERNELS: usize = 1 << 22;

pub fn check_size(path: &Path) -> Result<()> {
    let length = std::fs::metadata(path)?.len();
    ensure!(length <= MAX_FILE_BYTES, "it is larger than {} GiB; capture fewer iterations", MAX_FILE_BYTES >> 30);
    Ok(())
}

pub fn check_counts(devices: usize, kernels: usize) -> Result<()> {
    ensure!(
        devices <= MAX_DEVICES && kernels <= MAX_KERNELS,
        "it has more than {MAX_DEVICES} devices, or more than {MAX_KERNELS} different kernels on one; \
         export it again, or capture fewer iterations"
    );
    Ok(())
}
