//! Datatype layouts and reductions.
