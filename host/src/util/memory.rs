//! Hands memory back to the system after a burst, such as a compile or a long list.

pub fn release() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        linux::trim_heap();
        linux::unmap_program_code();
    }
}

/// The same, once the store has had time to take what it was given.
pub fn release_soon() {
    tokio::spawn(async {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        tokio::task::spawn_blocking(release);
    });
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod linux {
    use std::ops::Range;

    /// glibc keeps freed pages for as long as anything above them is in use. Other allocators do not.
    pub fn trim_heap() {
        // SAFETY: it takes no pointers, locks each arena itself, and touches only memory that is free.
        unsafe {
            libc::malloc_trim(0);
        }
    }

    /// Much of the program is a compiler that seldom runs. What does run is mapped again from the page cache.
    pub fn unmap_program_code() {
        let here = unmap_program_code as *const () as usize;
        let mappings = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
        if let Some(code) = mappings.lines().filter_map(code_from_a_file).find(|code| code.contains(&here)) {
            // SAFETY: nothing writes to a program's code, so its file gives back the very same bytes.
            unsafe {
                libc::madvise(code.start as *mut _, code.len(), libc::MADV_DONTNEED);
            }
        }
    }

    /// Reads a line of proc_pid_maps(5).
    fn code_from_a_file(line: &str) -> Option<Range<usize>> {
        let [range, "r-xp", _offset, _device, inode, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let (start, end) = range.split_once('-').filter(|_| inode != "0")?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn only_code_that_a_file_can_give_back_is_unmapped() {
            assert_eq!(code_from_a_file("1000-a000 r-xp 00001000 fe:00 77   /bin/a b"), Some(0x1000..0xa000));
            assert_eq!(code_from_a_file("1000-a000 r-xp 00000000 00:00 0"), None);
            assert_eq!(code_from_a_file("1000-a000 r--p 00001000 fe:00 77   /bin/a"), None);
            assert_eq!(code_from_a_file("1000-a000 rwxp 00001000 fe:00 77   /bin/a"), None);
        }
    }
}
