//! The optimisation passes of the esper compiler back end.
