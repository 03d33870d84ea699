//! Installing and removing the plugin, with the real client.
