//! The thread that turns files into routed batches.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use indicatif::ProgressBar;
use tokio::sync::mpsc::{Receiver, Sender, channel};

use crate::feed::{Piece, Pointer, files};
use crate::stage::Batch;
use crate::stage::Router;
use crate::{Error, Input, Result, Text};

/// A batch is cut short at about this many bytes of input, so that large records cannot fill memory. Lambda cuts
/// its batches at the same size, so the price holds for large records too.
const BATCH_BYTES: usize = 6 << 20;

/// A file, by its index, and a line.
pub(super) type Place = (usize, u64);
/// Where each input of a batch came from.
pub(super) type Places = Vec<Place>;

pub(super) enum Message {
    Batch(Box<Batch>, Places),
    Pointer(Box<Pointer>, Place),
    BadFile(Error),
    End,
}

pub(super) struct Reader {
    pub router: Arc<Router>,
    pub files: Vec<PathBuf>,
    /// The real name of the table that every record is taken to come from.
    pub table: Option<Text>,
    pub batch_size: usize,
}

impl Reader {
    pub fn spawn(self: Arc<Self>, bar: ProgressBar) -> Result<Receiver<Message>> {
        let (sender, receiver) = channel(1);
        let thread = std::thread::Builder::new().spawn(move || self.read_all(&sender, &bar));
        thread
            .map(|_| receiver)
            .map_err(|error| Error::unavailable(format_args!("cannot start a thread: {error}")))
    }

    fn file_name(&self, file: usize) -> String {
        if self.files[file].as_os_str() == "-" {
            "standard input".into()
        } else {
            self.files[file].display().to_string()
        }
    }

    pub fn name(&self, (file, line): Place) -> String {
        format!("{}: line {line}", self.file_name(file))
    }

    pub fn relabel(&self, mut input: Input) -> Input {
        if let (Input::Change(change), Some(_)) = (&mut input, &self.table) {
            change.table.clone_from(&self.table);
        }
        input
    }

    /// Breaks once nobody listens.
    fn read_all(&self, sender: &Sender<Message>, bar: &ProgressBar) -> ControlFlow<()> {
        let send =
            |message| sender.blocking_send(message).map_or(ControlFlow::Break(()), ControlFlow::Continue);
        let (decoder, mut routing, mut places, mut bytes) =
            (self.router.decoder(), self.router.start(), Places::new(), 0);
        for (file, path) in self.files.iter().enumerate() {
            let take = |piece, line, length| match piece {
                Piece::Pointer(pointer) => send(Message::Pointer(pointer, (file, line))),
                Piece::Record { input, .. } => {
                    routing.push(self.relabel(input));
                    places.push((file, line));
                    bytes += length;
                    if places.len() < self.batch_size && bytes < BATCH_BYTES {
                        return ControlFlow::Continue(());
                    }
                    bytes = 0;
                    let batch = std::mem::replace(&mut routing, self.router.start()).finish();
                    send(Message::Batch(batch.into(), std::mem::take(&mut places)))
                }
            };
            if let Err(error) =
                files::open(path).and_then(|opened| files::read(bar.wrap_read(opened), &decoder, take))
            {
                send(Message::BadFile(error.context(self.file_name(file))))?;
            }
        }
        if !places.is_empty() {
            send(Message::Batch(routing.finish().into(), places))?;
        }
        send(Message::End)
    }
}
