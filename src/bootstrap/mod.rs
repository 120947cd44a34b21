//! NoCloud and Ignition data, and the ISO that carries them.
