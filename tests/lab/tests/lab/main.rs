//! The lab's own tests: what everything else relies on it to do.

mod control_plane;
mod hardware;
mod images;
mod quirks;
mod simulator;
mod stand_ins;
