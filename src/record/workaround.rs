//! Settings that may get a hung collective library going again. `retry` decides when to try them.

use std::fmt;
use std::str::FromStr;

/// A variable of RCCL and NCCL, with its value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Workaround {
    /// Avoids the LL protocol, which deadlocks on gfx12.
    SimpleProtocol,
    /// Sends everything through host memory, where peer access is broken.
    NoPeerToPeer,
    /// Names the network interface over which the ranks find each other.
    SocketInterface(String),
    /// Whatever else a stored run names.
    Other(String),
}

impl Workaround {
    /// The variable's name and value.
    pub fn variable(&self) -> (&str, &str) {
        match self {
            Self::SimpleProtocol => ("NCCL_PROTO", "Simple"),
            Self::NoPeerToPeer => ("NCCL_P2P_DISABLE", "1"),
            Self::SocketInterface(interface) => ("NCCL_SOCKET_IFNAME", interface),
            Self::Other(text) => text.split_once('=').unwrap_or((text, "")),
        }
    }
}

impl fmt::Display for Workaround {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, value) = self.variable();
        write!(f, "{name}={value}")
    }
}

impl FromStr for Workaround {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let value = text.split_once('=').map_or("", |(_, value)| value);
        let known = [Self::SimpleProtocol, Self::NoPeerToPeer, Self::SocketInterface(value.to_owned())];
        Ok(known.into_iter().find(|known| known.to_string() == text).unwrap_or_else(|| Self::Other(text.to_owned())))
    }
}

crate::text::stored_as_text!(Workaround);
