"""The airline's tools. As in the benchmark, a booking takes no seat from a flight."""

from collections.abc import Iterator

from comap_jax.envs.tau_bench import common
from comap_jax.envs.tau_bench.database import Database, Record, ToolError, require

TABLES = "users", "reservations", "flights"
NOW = "2024-05-15T15:00:00"
_BAG_FEE, _INSURANCE_FEE = 50, 30
_NEW_RESERVATIONS = "HATHAT", "HATHAU", "HATHAV"
_NEW_CERTIFICATES = "certificate_3221322", "certificate_3221323", "certificate_3221324"
_AIRPORTS = (
    "SFO San Francisco,JFK New York,LAX Los Angeles,ORD Chicago,DFW Dallas,DEN Denver,SEA Seattle,"
    "ATL Atlanta,MIA Miami,BOS Boston,PHX Phoenix,IAH Houston,LAS Las Vegas,MCO Orlando,EWR Newark,"
    "CLT Charlotte,MSP Minneapolis,DTW Detroit,PHL Philadelphia,LGA LaGuardia"
)


def list_all_airports(db: Database) -> Record:
    return {entry[:3]: entry[4:] for entry in _AIRPORTS.split(",")}


def get_reservation_details(db: Database, reservation_id: str) -> Record:
    require(db.has("reservations", reservation_id), "user not found")  # The benchmark's words.
    return db.get("reservations", reservation_id)


def search_direct_flight(db: Database, origin: str, destination: str, date: str) -> list[Record]:
    return [leg for leg in _departures(db, origin, date) if leg["destination"] == destination]


def search_onestop_flight(
    db: Database, origin: str, destination: str, date: str
) -> list[list[Record]]:
    """As in the benchmark, times compare as text, and a second leg shows the first day's fares."""
    found = []
    for first in _departures(db, origin, date):
        arrival = first["scheduled_arrival_time_est"]
        then = f"2024-05-{int(date[-2:]) + 1}" if "+1" in arrival else date
        for second in search_direct_flight(db, first["destination"], destination, then):
            if arrival <= second["scheduled_departure_time_est"]:
                onward = _on(db.get("flights", second["flight_number"]), date)
                found.append([first | {"date": date}, onward | {"date": then}])
    return found


def book_reservation(
    db: Database,
    user_id: str,
    origin: str,
    destination: str,
    flight_type: str,
    cabin: str,
    flights: list[Record],
    passengers: list[Record],
    payment_methods: list[Record],
    total_baggages: int,
    nonfree_baggages: int,
    insurance: str,
) -> Record:
    user = db.edit("users", user_id)
    legs = [_priced(db, leg, cabin, len(passengers)) for leg in flights]
    each = sum(leg["price"] for leg in legs) + _INSURANCE_FEE * (insurance == "yes")
    price = each * len(passengers) + _BAG_FEE * nonfree_baggages
    _pay_for_booking(user["payment_methods"], payment_methods, price)
    unused = (key for key in _NEW_RESERVATIONS if not db.has("reservations", key))
    key = next(unused, _NEW_RESERVATIONS[-1])
    reservation = {
        "reservation_id": key,
        "user_id": user_id,
        "origin": origin,
        "destination": destination,
        "flight_type": flight_type,
        "cabin": cabin,
        "flights": legs,
        "passengers": passengers,
        "payment_history": payment_methods,
        "created_at": NOW,
        "total_baggages": total_baggages,
        "nonfree_baggages": nonfree_baggages,
        "insurance": insurance,
    }
    db.put("reservations", key, reservation)
    user["reservations"].append(key)
    return reservation


def cancel_reservation(db: Database, reservation_id: str) -> Record:
    reservation = db.edit("reservations", reservation_id)
    history = reservation["payment_history"]
    history += [{"payment_id": paid["payment_id"], "amount": -paid["amount"]} for paid in history]
    reservation["status"] = "cancelled"
    return reservation


def update_reservation_flights(
    db: Database, reservation_id: str, cabin: str, flights: list[Record], payment_id: str
) -> Record:
    """A flight that stays keeps its price. The benchmark never records the new cabin."""
    reservation = db.edit("reservations", reservation_id)
    old, seats = reservation["flights"], len(reservation["passengers"])
    kept = {(x["flight_number"], x["date"]): x for x in old if cabin == reservation["cabin"]}
    legs = [
        leg | {key: same[key] for key in ("price", "origin", "destination")}
        if (same := kept.get((leg["flight_number"], leg["date"])))
        else _priced(db, leg, cabin, seats)
        for leg in flights
    ]
    difference = sum(leg["price"] for leg in legs) - sum(leg["price"] for leg in old)
    _pay_for_change(db, reservation, payment_id, difference * seats)
    reservation["flights"] = legs
    return reservation


def update_reservation_baggages(
    db: Database, reservation_id: str, total_baggages: int, nonfree_baggages: int, payment_id: str
) -> Record:
    reservation = db.edit("reservations", reservation_id)
    added = max(0, nonfree_baggages - reservation["nonfree_baggages"])
    _pay_for_change(db, reservation, payment_id, _BAG_FEE * added)
    reservation.update(total_baggages=total_baggages, nonfree_baggages=nonfree_baggages)
    return reservation


def update_reservation_passengers(
    db: Database, reservation_id: str, passengers: list[Record]
) -> Record:
    reservation = db.edit("reservations", reservation_id)
    is_as_many = len(passengers) == len(reservation["passengers"])
    require(is_as_many, "number of passengers does not match")
    reservation["passengers"] = passengers
    return reservation


def send_certificate(db: Database, user_id: str, amount: float) -> str:
    methods = db.edit("users", user_id)["payment_methods"]
    for key in _NEW_CERTIFICATES:
        if key not in methods:
            methods[key] = {"source": "certificate", "amount": amount, "id": key}
            return f"Certificate {key} added to user {user_id} with amount {amount}."
    raise ToolError("too many certificates")


def _departures(db: Database, origin: str, date: str) -> Iterator[Record]:
    for _, flight in db.scan("flights"):
        if flight["origin"] == origin and _on(flight, date).get("status") == "available":
            yield _on(flight, date)


def _on(flight: Record, date: str) -> Record:
    schedule = {key: value for key, value in flight.items() if key != "dates"}
    return schedule | flight["dates"].get(date, {})


def _priced(db: Database, leg: Record, cabin: str, seats: int) -> Record:
    number, date = leg["flight_number"], leg["date"]
    require(db.has("flights", number), f"flight {number} not found")
    flight = db.get("flights", number)
    require(day := flight["dates"].get(date), f"flight {number} not found on date {date}")
    require(day["status"] == "available", f"flight {number} not available on date {date}")
    require(day["available_seats"][cabin] >= seats, f"not enough seats on flight {number}")
    route = {key: flight[key] for key in ("origin", "destination")}
    return leg | {"price": day["prices"][cabin]} | route


def _pay_for_booking(methods: Record, payments: list[Record], price: float) -> None:
    """A certificate is used up, whatever is left of it."""
    amounts = [(payment["payment_id"], payment["amount"]) for payment in payments]
    for key, amount in amounts:
        require(key in methods, f"payment method {key} not found")
        is_covered = methods[key].get("amount", amount) >= amount
        require(is_covered, f"not enough balance in payment method {key}")
    paid = sum(amount for _, amount in amounts)
    require(
        paid == price, f"payment amount does not add up, total price is {price}, but paid {paid}"
    )
    for key, amount in amounts:
        if methods[key]["source"] == "gift_card":
            methods[key]["amount"] -= amount
        elif methods[key]["source"] == "certificate":
            del methods[key]


def _pay_for_change(db: Database, reservation: Record, payment_id: str, price: float) -> None:
    method = db.edit("users", reservation["user_id"])["payment_methods"].get(payment_id)
    require(method, "payment method not found")
    require(method["source"] != "certificate", "certificate cannot be used to update reservation")
    if method["source"] == "gift_card":
        require(method["amount"] >= price, "gift card balance is not enough")
        method["amount"] -= price
    if price:
        reservation["payment_history"].append({"payment_id": payment_id, "amount": price})


TOOLS = (
    *common.TOOLS,
    book_reservation,
    cancel_reservation,
    get_reservation_details,
    list_all_airports,
    search_direct_flight,
    search_onestop_flight,
    send_certificate,
    update_reservation_baggages,
    update_reservation_flights,
    update_reservation_passengers,
)
