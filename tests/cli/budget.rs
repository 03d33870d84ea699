//! Token caps and admission, through the binaries.
