//! Passing an open file to another process of this host, where `/proc` is closed to it.
//!
//! It goes over a Unix socket in the abstract namespace, which leaves no name behind. Anyone can connect to such a
//! socket, so both ends deal only with processes of their own user. Nothing here waits.

use super::SharedFile;
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const BACKLOG: i32 = 1024;

/// Where files arrive.
pub struct Listener {
    socket: OwnedFd,
    /// Never zero.
    pub name: u64,
}

impl Listener {
    pub fn open() -> Result<Self, Errno> {
        let (socket, name) = (socket()?, crate::os::random_id() | 1);
        net::bind(&socket, &address(name)?)?;
        net::listen(&socket, BACKLOG)?;
        Ok(Self { socket, name })
    }

    /// The files whose [`send`] has returned.
    pub fn receive(&self) -> impl Iterator<Item = SharedFile> {
        let connections = (0..=BACKLOG).map_while(|_| net::accept_with(&self.socket, FLAGS).ok());
        connections.filter(is_own_user).filter_map(|connection| {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            net::recvmsg(&connection, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC).ok()?;
            let RecvAncillaryMessage::ScmRights(mut files) = control.drain().next()? else { return None };
            SharedFile::new(files.next()?.into()).ok()
        })
    }
}

/// Returns true if it should be tried again once the listeners have received what is on its way.
pub fn send(file: &SharedFile, listener: u64) -> bool {
    let attempt = || {
        let connection = socket()?;
        net::connect(&connection, &address(listener)?)?;
        if !is_own_user(&connection) {
            return Err(Errno::ACCESS);
        }
        let (mut space, files) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [file.descriptor()]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        net::sendmsg(&connection, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)
    };
    matches!(attempt(), Err(Errno::AGAIN | Errno::TOOMANYREFS | Errno::INTR))
}

fn socket() -> Result<OwnedFd, Errno> {
    net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)
}

fn address(name: u64) -> Result<SocketAddrUnix, Errno> {
    SocketAddrUnix::new_abstract_name(format!("osc-ucx.{name:x}").as_bytes())
}

/// In a user namespace that maps no user, all users look alike. Then only two other facts protect a file: a listener's
/// name is bound before its rank tells it, and a file is used only if its device and inode are those that MPI brought.
///
/// A peer in another PID namespace has the process number zero, which rustix's form of this call cannot hold.
fn is_own_user(connection: &OwnedFd) -> bool {
    use std::os::fd::AsRawFd;
    let (mut peer, mut length) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: the output has the length that is passed.
    let code = unsafe {
        libc::getsockopt(
            connection.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut length,
        )
    };
    code == 0 && peer.uid == rustix::process::geteuid().as_raw()
}
