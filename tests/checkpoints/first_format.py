"""A writer of the format of version 0.1.0, for threads that hold both formats.

It shares nothing, but its rows are laid out as that version's were.
"""

from itertools import count
from zlib import crc32

import ormsgpack
from psycopg.types.range import Range

from agentserver import db
from agentserver.compat import DeltaSnapshot
from agentserver.db.encryption import seal
from threads.checkpoints import reading, values, writing
from threads.checkpoints.models import Checkpoint, Item, Write
from threads.checkpoints.saver import Saver

WHOLE, LIST, BLOCKS, SNAPSHOT = range(4)
_numbers = count()


class FirstFormatSaver(Saver):
    def _store(self, change):
        if isinstance(change, writing.NewWrites):
            whole = [(at, name, self._whole(part)) for at, name, part in change.writes]
            db.call(self._insert_writes, change, whole)
        else:
            db.call(self._insert_checkpoint, change)

    async def _astore(self, change):
        await db.run(self._store, change)

    def _whole(self, part):
        return values.dump(self.serde, values.join(self.serde, part))

    def _insert_writes(self, new, writes):
        for index, channel, data in writes:
            key = {
                **new.address._asdict(),
                "task_id": new.task_id,
                "index": index,
                "run_id": writing.NO_RUN,
            }
            if index < 0:
                Write.objects.filter(**key).delete()
            row = Write(**key, task_path=new.task_path, channel=channel, data=seal(data))
            Write.objects.bulk_create([row], ignore_conflicts=True)

    def _insert_checkpoint(self, new):
        parent = new.parent_id and reading.checkpoints(new.address.at(new.parent_id))
        layout = writing._lay_out(new, parent[0].layout if parent else None)
        places, ranges, key = {}, [], new.address._asdict()
        for channel, part in layout.parts.items():
            shape, elements = _shaped(values.join(self.serde, part))
            pieces = [values.dump(self.serde, each) for each in elements]
            if len(pieces) == 1 and len(pieces[0]) <= 96:
                places[channel] = shape, pieces[0], []
                continue
            origin, numbers = crc32(channel.encode()) >> 2 << 32, [next(_numbers) for _ in pieces]
            places[channel] = shape, None, [[number, number + 1] for number in numbers]
            ranges += [Range(origin + number, origin + number + 1) for number in numbers]
            Item.objects.bulk_create(
                Item(
                    thread_id=key["thread_id"],
                    namespace=key["namespace"],
                    number=origin + number,
                    data=seal(piece),
                )
                for number, piece in zip(numbers, pieces, strict=True)
            )
        Checkpoint.objects.create(
            **key,
            parent_id=new.parent_id,
            run_id=new.run_id,
            metadata=new.metadata,
            body=seal(ormsgpack.packb((layout.header, places, {}))),
            items="{" + ",".join(f"[{each.lower},{each.upper})" for each in ranges) + "}",
            filled=list(places),
        )


def _shaped(value):
    if isinstance(value, DeltaSnapshot) and type(value.value) is list:
        return SNAPSHOT, value.value
    if type(value) is not list:
        return WHOLE, [value]
    if value and all(type(each) is int for each in value):
        return BLOCKS, [value[at : at + 64] for at in range(0, len(value), 64)]
    return LIST, value
