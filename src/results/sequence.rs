//! A `Program` as a trace defines it.

use crate::ids::{OpId, TiVec};
use crate::numbering::Numbering;
use crate::program::{Action, InstructionId, Program, RankGroup};
use crate::trace::native::{GroupRecord, OpRecord, Sequence};
use crate::units::{OpKind, Rank};

/// Each instruction gives one operation that is not fused, so an instruction's span is that operation's.
pub fn sequence_of(program: &Program) -> Sequence {
    let mut ops = Numbering::<OpId, _>::default();
    let (mut order, mut positions) = (Vec::new(), TiVec::<InstructionId, u32>::new());
    for instruction in &program.instructions {
        let position = order.len() as u32;
        positions.push(position);
        let mut record = OpRecord {
            op: OpKind::Compute,
            stream: instruction.stream.0 as u8,
            after: instruction.after.iter().map(|&earlier| position - positions[earlier]).collect(),
            fused: false,
            planned_ns: None,
            group: None,
            peer: None,
            bytes: None,
            dtype: None,
        };
        match &instruction.action {
            Action::Compute(length) => order.push(ops.number(OpRecord { planned_ns: Some(*length), ..record }).0),
            Action::Communicate(comm) => {
                (record.group, record.dtype) = (Some(comm.group.0), Some(comm.dtype));
                for op in comm.operations() {
                    let whole = OpRecord { op: op.kind, peer: op.peer, bytes: Some(op.bytes), ..record.clone() };
                    order.push(ops.number(whole).0);
                    record = OpRecord { fused: true, after: Vec::new(), ..record };
                }
            }
        }
    }
    let groups = program.groups.iter().copied().map(group_record).collect();
    Sequence { groups, ops: ops.keys.raw, order, ..Sequence::default() }
}

pub fn group_record(RankGroup { label, first, stride, width, size, listed }: RankGroup) -> GroupRecord {
    GroupRecord { label: label.name.into(), first, stride, width, size, listed: listed.unwrap_or_default().to_vec() }
}

/// Of an operation of `rank`, if it has a peer.
pub fn sender_and_receiver(op: OpKind, rank: Rank, peer: Option<Rank>) -> Option<[Rank; 2]> {
    peer.map(|peer| if op == OpKind::Send { [rank, peer] } else { [peer, rank] })
}
