//! Keeping a long-lived lockrun small.

use procfs::process::Process;

/// Unmaps the pages of lockrun's own code, most of which only its start needed. They stay in the
/// page cache, and the kernel maps each again when it is used.
pub fn unmap_code() {
    let here = unmap_code as *const () as u64;
    let maps = Process::myself().and_then(|myself| myself.maps()).into_iter().flatten();
    for (start, end) in
        maps.map(|map| map.address).filter(|&(start, end)| (start..end).contains(&here))
    {
        // SAFETY: code is never written, so each page comes back from the file as it was.
        unsafe { libc::madvise(start as _, (end - start) as usize, libc::MADV_DONTNEED) };
    }
}
