//! Many hook processes at once.
