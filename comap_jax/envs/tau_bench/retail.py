"""The shop's tools. Their checks come in the benchmark's order, since the first error is shown."""

from comap_jax.envs.tau_bench import common
from comap_jax.envs.tau_bench.database import Database, Record, ToolError, require

TABLES = "users", "orders", "products"
_ADDRESS = "address1", "address2", "city", "state", "country", "zip"


def find_user_id_by_email(db: Database, email: str) -> str:
    for key, user in db.scan("users"):
        if user["email"].lower() == email.lower():
            return key
    raise ToolError("user not found")


def find_user_id_by_name_zip(db: Database, first_name: str, last_name: str, zip: str) -> str:
    for key, user in db.scan("users"):
        name = user["name"]["first_name"].lower(), user["name"]["last_name"].lower()
        if name == (first_name.lower(), last_name.lower()) and user["address"]["zip"] == zip:
            return key
    raise ToolError("user not found")


def get_order_details(db: Database, order_id: str) -> Record:
    return db.get("orders", order_id)


def get_product_details(db: Database, product_id: str) -> Record:
    return db.get("products", product_id)


def list_all_product_types(db: Database) -> Record:
    return dict(sorted((product["name"], key) for key, product in db.scan("products")))


def modify_user_address(db: Database, user_id: str, **address: str) -> Record:
    return _moved(db.edit("users", user_id), address)


def modify_pending_order_address(db: Database, order_id: str, **address: str) -> Record:
    return _moved(_order(db, order_id, "pending", "modified"), address)


def cancel_pending_order(db: Database, order_id: str, reason: str) -> Record:
    order = _order(db, order_id, "pending", "cancelled")
    require(reason in ("no longer needed", "ordered by mistake"), "invalid reason")
    for paid in list(order["payment_history"]):
        _settle(db, order, "refund", paid["amount"], paid["payment_method_id"])
    order.update(status="cancelled", cancel_reason=reason)
    return order


def modify_pending_order_payment(db: Database, order_id: str, payment_method_id: str) -> Record:
    order = _order(db, order_id, "pending", "modified")
    method, (paid, *later) = _method(db, order, payment_method_id), order["payment_history"]
    is_single = not later and paid["transaction_type"] == "payment"
    require(is_single, "there should be exactly one payment for a pending order")
    is_new = paid["payment_method_id"] != payment_method_id
    require(is_new, "the new payment method should be different from the current one")
    _require_funds(method, paid["amount"], "the order")
    _settle(db, order, "payment", paid["amount"], payment_method_id)
    _settle(db, order, "refund", paid["amount"], paid["payment_method_id"])
    return order


def modify_pending_order_items(
    db: Database,
    order_id: str,
    item_ids: list[str],
    new_item_ids: list[str],
    payment_method_id: str,
) -> Record:
    order = _order(db, order_id, "pending", "modified")
    variants, difference = _replacements(db, order, item_ids, new_item_ids)
    _require_funds(_method(db, order, payment_method_id), difference, "the new item")
    _settle(
        db, order, "payment" if difference > 0 else "refund", abs(difference), payment_method_id
    )
    for old, variant in zip(item_ids, variants, strict=True):
        _item(order, old).update({key: variant[key] for key in ("item_id", "price", "options")})
    order["status"] = "pending (item modified)"
    return order


def exchange_delivered_order_items(
    db: Database,
    order_id: str,
    item_ids: list[str],
    new_item_ids: list[str],
    payment_method_id: str,
) -> Record:
    order = _order(db, order_id, "delivered", "exchanged")
    difference = round(_replacements(db, order, item_ids, new_item_ids)[1], 2)
    _require_funds(_method(db, order, payment_method_id), difference, "the price difference")
    order.update(
        status="exchange requested",
        exchange_items=sorted(item_ids),
        exchange_new_items=sorted(new_item_ids),
        exchange_payment_method_id=payment_method_id,
        exchange_price_difference=difference,
    )
    return order


def return_delivered_order_items(
    db: Database, order_id: str, item_ids: list[str], payment_method_id: str
) -> Record:
    order = _order(db, order_id, "delivered", "returned")
    is_gift_card = _method(db, order, payment_method_id)["source"] == "gift_card"
    require(
        is_gift_card or payment_method_id == order["payment_history"][0]["payment_method_id"],
        "payment method should be either the original payment method or a gift card",
    )
    require(_absent(order, item_ids) is None, "some item not found")
    order.update(
        status="return requested",
        return_items=sorted(item_ids),
        return_payment_method_id=payment_method_id,
    )
    return order


def _order(db: Database, order_id: str, status: str, done_to_it: str) -> Record:
    order = db.edit("orders", order_id)
    require(order["status"] == status, f"non-{status} order cannot be {done_to_it}")
    return order


def _moved(record: Record, address: dict[str, str]) -> Record:
    require(address.keys() == set(_ADDRESS), f"an address has {', '.join(_ADDRESS)}")
    record["address"] = {part: address[part] for part in _ADDRESS}
    return record


def _item(order: Record, item_id: str) -> Record:
    return next(item for item in order["items"] if item["item_id"] == item_id)


def _absent(order: Record, item_ids: list[str]) -> str | None:
    """Returns the first id that is named more often than the order has it."""
    held = [item["item_id"] for item in order["items"]]
    return next((str(each) for each in item_ids if item_ids.count(each) > held.count(each)), None)


def _replacements(
    db: Database, order: Record, item_ids: list[str], new_item_ids: list[str]
) -> tuple[list[Record], float]:
    """Returns the new variants, and how much more they cost."""
    require((absent := _absent(order, item_ids)) is None, f"{absent} not found")
    require(len(item_ids) == len(new_item_ids), "the number of items to be exchanged should match")
    variants, difference = list[Record](), 0
    for old, new in zip(item_ids, new_item_ids, strict=True):
        item = _item(order, old)
        variant = db.get("products", item["product_id"])["variants"].get(new, {})
        require(variant.get("available"), f"new item {new} not found or available")
        variants.append(variant)
        difference += variant["price"] - item["price"]
    return variants, difference


def _method(db: Database, order: Record, payment_method_id: str) -> Record:
    methods = db.edit("users", order["user_id"])["payment_methods"]
    require(payment_method_id in methods, "payment method not found")
    return methods[payment_method_id]


def _require_funds(method: Record, amount: float, what: str) -> None:
    is_short = method["source"] == "gift_card" and method["balance"] < amount
    require(not is_short, f"insufficient gift card balance to pay for {what}")


def _settle(db: Database, order: Record, kind: str, amount: float, payment_method_id: str) -> None:
    """Books a `payment` or a `refund`. Only a gift card has a balance."""
    entry = {"transaction_type": kind, "amount": amount, "payment_method_id": payment_method_id}
    order["payment_history"].append(entry)
    if (method := _method(db, order, payment_method_id))["source"] == "gift_card":
        method["balance"] = round(method["balance"] + (amount if kind == "refund" else -amount), 2)


TOOLS = (
    *common.TOOLS,
    cancel_pending_order,
    exchange_delivered_order_items,
    find_user_id_by_email,
    find_user_id_by_name_zip,
    get_order_details,
    get_product_details,
    list_all_product_types,
    modify_pending_order_address,
    modify_pending_order_items,
    modify_pending_order_payment,
    modify_user_address,
    return_delivered_order_items,
)
