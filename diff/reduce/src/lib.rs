//! Shrinks failing esper units.
