//! Every read and write of the host's memory. Callers vouch that a non-null pointer is valid for
//! the length that comes with it.

use std::ffi::c_char;
use std::mem::{MaybeUninit, offset_of};
use std::ptr::{self, NonNull};
use std::slice;

use super::events::*;
use super::types::*;
use crate::error::{Error, ErrorKind, Result, cut};

const MAX_TEXT_BYTES: usize = 16 << 20;
const MAX_ELEMENTS: usize = 1 << 20;
const MAX_STRUCT_BYTES: usize = 4096;

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

/// A `repr(C)` struct with no padding, of which any bytes are a valid value.
///
/// # Safety
/// The type must be just that.
pub(super) unsafe trait Plain: Copy {}

macro_rules! plain {
    ($($name:ty),*) => { $(unsafe impl Plain for $name {})* };
}

plain!(rmq_span_t, rmq_event_t, rmq_log_event_t, rmq_key_event_t, rmq_sent_event_t, rmq_delivery_t);
plain!(
    rmq_messages_event_t,
    rmq_send_outcome_t,
    rmq_sent_many_event_t,
    rmq_failure_t,
    rmq_acked_event_t,
    rmq_listed_queue_t,
    rmq_queues_event_t,
    rmq_offset_event_t,
    rmq_user_agent_t,
    rmq_credentials_t,
    rmq_message_v2_t
);
plain!(rmq_mock_options_t, rmq_mock_topic_t, rmq_mock_group_t, rmq_mock_fault_t);

/// A struct of the host's that starts with its size, and may gain fields.
pub(super) trait Growable: Plain {
    /// Its size in ABI version 1: the least that a caller may give, and what a size of 0 means.
    const FIRST_SIZE: usize;
}

/// Each names its last field of version 1, so a field added behind that changes nothing here.
macro_rules! growable {
    ($($name:ty: $last:ident: $kind:ty),*) => { $(impl Growable for $name {
        const FIRST_SIZE: usize = offset_of!($name, $last) + size_of::<$kind>();
    })* };
}

growable!(
    rmq_user_agent_t: version: rmq_str_t,
    rmq_credentials_t: lifetime_ms: u64,
    rmq_message_v2_t: message: rmq_message_t,
    rmq_mock_options_t: max_bytes: u64,
    rmq_mock_topic_t: message_type: rmq_str_t,
    rmq_mock_group_t: backoff_ms: u32,
    rmq_mock_fault_t: delay_ms: u64
);

pub(super) fn bytes_of<T: Plain>(items: &[T]) -> &[u8] {
    // SAFETY: `Plain` types have no padding.
    unsafe { slice::from_raw_parts(items.as_ptr().cast(), size_of_val(items)) }
}

/// Writes `source` at the start of `destination`.
pub(super) fn fill(destination: &mut [MaybeUninit<u8>], source: &[u8]) {
    let destination = &mut destination[..source.len()];
    // SAFETY: the lengths are equal, and a shared and a unique slice cannot overlap.
    unsafe {
        ptr::copy_nonoverlapping(source.as_ptr(), destination.as_mut_ptr().cast(), source.len())
    };
}

unsafe fn elements<'a, T>(
    name: &str,
    first: *const T,
    count: usize,
    limit: usize,
) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if first.is_null() => {
            Err(invalid(format!("`{name}` is NULL, but its length is {count}")))
        }
        _ if count > limit => {
            Err(invalid(format!("`{name}` has a length of {count}; the limit is {limit}")))
        }
        _ if !first.is_aligned() => Err(invalid(format!("`{name}` is not aligned"))),
        _ => Ok(slice::from_raw_parts(first, count)),
    }
}

pub(super) unsafe fn array<'a, T>(name: &str, first: *const T, count: usize) -> Result<&'a [T]> {
    elements(name, first, count, MAX_ELEMENTS)
}

pub(super) unsafe fn bytes<'a>(name: &str, from: rmq_str_t) -> Result<&'a [u8]> {
    elements(name, from.ptr.cast(), from.len, i32::MAX as usize)
}

pub(super) unsafe fn text<'a>(name: &str, from: rmq_str_t) -> Result<&'a str> {
    str::from_utf8(elements(name, from.ptr.cast(), from.len, MAX_TEXT_BYTES)?).map_err(|cause| {
        invalid(format!("`{name}` is not UTF-8, from byte {}", cause.valid_up_to()))
    })
}

pub(super) unsafe fn optional_text<'a>(name: &str, from: rmq_str_t) -> Result<Option<&'a str>> {
    Ok(Some(text(name, from)?).filter(|text| !text.is_empty()))
}

pub(super) unsafe fn pairs<'a>(
    name: &str,
    first: *const rmq_pair_t,
    count: usize,
) -> Result<Vec<(&'a str, &'a str)>> {
    array(name, first, count)?
        .iter()
        .map(|pair| Ok((text(name, pair.key)?, text(name, pair.value)?)))
        .collect()
}

/// The size that the struct claims to have.
unsafe fn declared_size<T: Growable>(name: &str, from: *const T) -> Result<usize> {
    if from.is_null() {
        return Err(invalid(format!("`{name}` is NULL")));
    }
    match from.cast::<u32>().read_unaligned() as usize {
        0 => Ok(T::FIRST_SIZE),
        size if (T::FIRST_SIZE..=MAX_STRUCT_BYTES).contains(&size) => Ok(size),
        size => Err(invalid(format!(
            "`{name}->size` is {size}; zero the struct, then set it to its sizeof"
        ))),
    }
}

/// Reads a struct of any version. Fields that the caller's header lacks are zero, and fields from
/// a newer header must have been left at zero.
pub(super) unsafe fn sized<T: Growable>(name: &str, from: *const T) -> Result<T> {
    let size = declared_size(name, from)?;
    let given = slice::from_raw_parts(from.cast::<u8>(), size);
    let (known, newer) = given.split_at(given.len().min(size_of::<T>()));
    if newer.iter().any(|byte| *byte != 0) {
        let problem = format!("`{name}` uses a field that this version of the library lacks");
        return Err(Error::new(ErrorKind::Unsupported, problem));
    }
    let mut whole = MaybeUninit::<T>::zeroed();
    ptr::copy_nonoverlapping(known.as_ptr(), whole.as_mut_ptr().cast(), known.len());
    Ok(whole.assume_init())
}

/// Reads an array of such structs, whose stride is the size that the first one claims.
pub(super) unsafe fn sized_array<T: Growable>(
    name: &str,
    first: *const T,
    count: usize,
) -> Result<Vec<T>> {
    // As zero-sized elements, since the caller's may be smaller than ours.
    let count = array(name, first.cast::<[T; 0]>(), count)?.len();
    let read = |index| {
        let stride = declared_size(name, first)?;
        let element = first.byte_add(index * stride);
        // A larger one would be read past the end of the array.
        if declared_size(name, element)? != stride {
            return Err(invalid(format!("the elements of `{name}` differ in `size`")));
        }
        sized(name, element)
    };
    (0..count).map(read).collect()
}

/// A reserved field can be given a meaning later only if nobody leaves garbage in it now.
pub(super) fn unused(name: &str, reserved: u32) -> Result<()> {
    match reserved {
        0 => Ok(()),
        _ => Err(invalid(format!("`{name}` has a `reserved` field that is not zero"))),
    }
}

/// A place for a result, checked before the call has any effect.
pub(super) struct Out<T>(NonNull<T>);

impl<T> Out<T> {
    pub(super) unsafe fn new(name: &str, place: *mut T) -> Result<Self> {
        NonNull::new(place).map(Self).ok_or_else(|| invalid(format!("`{name}` is NULL")))
    }

    /// Holds `initial` at once, so that a failed call leaves no garbage there.
    pub(super) unsafe fn cleared(name: &str, place: *mut T, initial: T) -> Result<Self> {
        let out = Self::new(name, place)?;
        out.set(initial);
        Ok(out)
    }

    pub(super) fn set(&self, value: T) {
        // SAFETY: `new`'s caller vouched for the place.
        unsafe { self.0.write_unaligned(value) };
    }
}

pub(super) unsafe fn output<'a>(
    buffer: *mut u8,
    capacity: usize,
) -> Result<&'a mut [MaybeUninit<u8>]> {
    match capacity {
        0 => Ok(&mut []),
        _ if buffer.is_null() => Err(invalid("`buffer` is NULL, but `capacity` is not 0")),
        _ => Ok(slice::from_raw_parts_mut(buffer.cast(), capacity.min(isize::MAX as usize))),
    }
}

pub(super) fn too_small(needed: usize, capacity: usize) -> Error {
    Error::new(
        ErrorKind::BufferTooSmall,
        format!("the buffer has {capacity} bytes, and {needed} are needed"),
    )
}

/// The header's rule for `buffer`, `capacity` and `length`.
pub(super) unsafe fn write_result<R: AsRef<[u8]>>(
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
    produce: impl FnOnce() -> Result<R>,
) -> Result<()> {
    let length = Out::cleared("length", length, 0)?;
    output(buffer.cast(), capacity)?;
    let result = produce()?;
    // Borrowed only now, since an input may lie in it.
    let buffer = output(buffer.cast(), capacity)?;
    let result = result.as_ref();
    length.set(result.len());
    let terminator =
        buffer.get_mut(result.len()).ok_or_else(|| too_small(result.len() + 1, capacity))?;
    terminator.write(0);
    fill(buffer, result);
    Ok(())
}

/// Copies `text` and a NUL into a fixed field, cutting it at a character and marking the cut.
pub(super) unsafe fn write_fixed<const N: usize>(field: *mut [c_char; N], text: &str) {
    let field = slice::from_raw_parts_mut(field.cast::<MaybeUninit<u8>>(), N);
    let (kept, ending): (_, &[u8]) = match text.len() < N {
        true => (text.len(), b"\0"),
        false => (cut(text, N - 4).len(), b"...\0"),
    };
    fill(field, &text.as_bytes()[..kept]);
    fill(&mut field[kept..], ending);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A struct that has gained `added` since version 1.
    #[repr(C)]
    #[derive(Clone, Copy, Debug, PartialEq)]
    struct Grown {
        size: u32,
        first: u32,
        added: u32,
    }

    plain!(Grown);
    growable!(Grown: first: u32);

    #[test]
    fn callers_with_the_first_layout_are_served_after_a_struct_has_grown() {
        for size in [0, 8] {
            let old: [u32; 5] = [size, 1, size, 2, u32::MAX];
            let read = unsafe { sized_array("old", old.as_ptr().cast::<Grown>(), 2) };
            assert_eq!(read.unwrap(), [1, 2].map(|first| Grown { size, first, added: 0 }));
        }
        let new = Grown { size: 12, first: 1, added: 2 };
        assert_eq!(unsafe { sized("new", &new) }.unwrap(), new);
    }

    #[cfg(target_pointer_width = "64")]
    #[test]
    fn the_first_sizes_are_the_released_ones() {
        let sizes = [
            rmq_user_agent_t::FIRST_SIZE,
            rmq_credentials_t::FIRST_SIZE,
            rmq_message_v2_t::FIRST_SIZE,
        ];
        assert_eq!(sizes, [40, 64, 136]);
    }
}
