//! Token caps and admission, with the real client.
