//! The esper virtual machine.
