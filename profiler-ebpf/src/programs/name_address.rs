//! Has the kernel name one of its own addresses. User space runs it directly; it is never attached.

use aya_ebpf::helpers::generated::bpf_snprintf;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use spent_ebpf::records::KERNEL_NAME_BYTES;

use crate::maps::{KERNEL_NAME, entry};

#[unsafe(no_mangle)]
static AS_SYMBOL: [u8; 4] = *b"%pS\0";

/// Returns the length of the name with its NUL, or else 0 or a negative error.
#[raw_tracepoint]
fn name_address(context: RawTracePointContext) -> i32 {
    let mut address: u64 = context.arg(0);
    let Some(name) = entry(KERNEL_NAME.get_ptr_mut(0)) else { return 0 };
    let (to, format) = (name.as_mut_ptr().cast(), AS_SYMBOL.as_ptr().cast());
    unsafe { bpf_snprintf(to, KERNEL_NAME_BYTES as u32, format, &raw mut address, 8) as i32 }
}
