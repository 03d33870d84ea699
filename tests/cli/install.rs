//! Installing and removing the plugin, through the binaries.
