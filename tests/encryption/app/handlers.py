"""Handlers whose key service is a folder: a tenant's file lists its keys, the newest first."""

import asyncio
import json
import os
from pathlib import Path

import langgraph_sdk
from cryptography.fernet import Fernet, InvalidToken, MultiFernet

encryption = langgraph_sdk.Encryption()
READABLE = {"owner", "topic", "details"}


async def keys_of(ctx):
    file = Path(os.environ["KEY_SERVICE"], ctx.metadata["tenant"])
    while (text := await asyncio.to_thread(file.read_text)) == "hang":
        await asyncio.sleep(0.05)
    return [Fernet(key) for key in text.split()]


@encryption.context
async def context(user, ctx):
    return {**ctx.metadata, "tenant": user["tenant"]}


@encryption.encrypt.blob
async def encrypt_blob(ctx, blob):
    return (await keys_of(ctx))[0].encrypt(blob)


@encryption.decrypt.blob
async def decrypt_blob(ctx, blob):
    keys = await keys_of(ctx)
    try:
        return keys[0].decrypt(blob)
    except InvalidToken:
        plain = MultiFernet(keys).decrypt(blob)
        return langgraph_sdk.DecryptResult(plain, keys[0].encrypt(plain))


@encryption.encrypt.json
async def encrypt_json(ctx, data):
    if "fold" in data:
        return {"folded": "everything"}
    key = (await keys_of(ctx))[0]
    return {
        name: value if name in READABLE else key.encrypt(json.dumps(value).encode()).decode()
        for name, value in data.items()
    }


@encryption.decrypt.json
async def decrypt_json(ctx, data):
    keys = await keys_of(ctx)
    try:
        return {name: json.loads(keys[0].decrypt(value)) for name, value in data.items()}
    except InvalidToken:
        plain = {name: json.loads(MultiFernet(keys).decrypt(value)) for name, value in data.items()}
        return langgraph_sdk.DecryptResult(plain, await encrypt_json(ctx, plain))
