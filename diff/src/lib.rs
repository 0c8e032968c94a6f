//! Differential testing for the esper compiler back end.
