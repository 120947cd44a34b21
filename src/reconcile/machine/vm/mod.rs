//! What takes several calls to do to a VM. Maintenance and abandoned VMs use it too.

mod destroy;
mod iso;
mod lookup;
mod restore;
mod task;

pub use self::destroy::{Destruction, LeftVolume, destroy, left_volumes};
pub use self::iso::{discard_iso, remove_iso};
pub use self::lookup::{VmidHolder, find, is_unmarked, lookup};
pub use self::restore::find_restored;
pub use self::task::{FIRST_POLL, finish};
