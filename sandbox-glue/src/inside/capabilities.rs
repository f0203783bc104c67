//! Gives up the capabilities that came with the new user namespace, or that root has.

use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets};

/// No program that is started from here on gets a capability, not even one of those `kept`.
pub(super) fn drop_all_but(kept: CapabilitySet) -> rustix::io::Result<()> {
    // Without these bits, root would get them all back on exec.
    let bits = CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED;
    thread::set_capabilities_secure_bits(bits)?;
    for bit in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        match thread::remove_capability_from_bounding_set(capability) {
            // The kernel knows no higher capability.
            Err(rustix::io::Errno::INVAL) => break,
            outcome => outcome?,
        }
    }
    set(kept, CapabilitySet::empty())?;
    thread::set_no_new_privs(true)
}

/// The same where this process may lack the capability that changes its bounds.
///
/// It then has none to begin with, or gives them up, and no program can gain one that it lacks.
pub(super) fn drop_what_is_held() -> rustix::io::Result<()> {
    let none = CapabilitySet::empty();
    let held = thread::capabilities(None)?.effective;
    if held.contains(CapabilitySet::SETPCAP) {
        return drop_all_but(none);
    }
    set(none, none)?;
    thread::set_no_new_privs(true)
}

/// Leaves this thread the `permitted` capabilities, of which it uses the `effective` ones.
pub(super) fn set(permitted: CapabilitySet, effective: CapabilitySet) -> rustix::io::Result<()> {
    let sets = CapabilitySets {
        effective,
        permitted,
        inheritable: CapabilitySet::empty(),
    };
    thread::set_capabilities(None, sets)
}
