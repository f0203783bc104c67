//! How paths travel to the helper. serde's own way takes only UTF-8, and a file's name can be any bytes.

use std::ffi::OsString;

use serde_with::{As, FromInto};

pub(crate) type OnePath = As<FromInto<OsString>>;
pub(crate) type MaybePath = As<Option<FromInto<OsString>>>;
pub(crate) type Paths = As<Vec<FromInto<OsString>>>;
