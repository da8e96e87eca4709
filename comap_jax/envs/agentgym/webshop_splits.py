"""WebShop's `disjoint` splits of its 1,000 products, for a server that names no goal's product."""

from comap_jax.envs.webshop import goals, splits

GOALS = 6910
# Each range is one product's goals, counted in the catalogue's order. All others are for training.
_PRODUCTS = {
    "test": """
        0 130-136 204 207 208-229 456-475 477-488 839 871-942 1033 1178 1315 1451-1456 1786 1856
        2290 2429 2431-2434 2435-2440 2443-2444 2803-2852 2863 2974-2975 3153-3377 3805-3806
        3855-3857 4138-4139 4146-4148 4442 4575-4579 4632-4643 4647-4727 4975-4998 5092-5094 5466
        5470 6395 6399-6406 6873 6907-6909
    """,
    "dev": """
        1 149-156 206 490-492 493-498 502 504-507 870 1120-1124 1259-1268 1768 1785 1787-1804
        1805-1811 2211-2260 2288-2289 2293 2298-2299 2525-2546 2668 2785 2854-2862 2864 3152 3800
        3860-3914 3950 3956 3968-3982 4440 4463 4467-4574 4915 4921 6409-6423 6424-6427 6455 6619
        6761-6789 6899-6906
    """,
    "tuning": """
        2-41 99-126 157 167-178 179-203 243 244 263-353 355-450 1157 1273 1314 1336-1345 1458-1459
        2300 2563-2564 2580-2596 2632 2665 2784 2794-2798 2799 3492 3807-3854 4303 4614-4617
        4619-4620 4625 4627 4729-4734 4844 4916-4918 4964 4999 5465 6394 6450-6454 6481-6498 6618
        6871-6872
    """,
    "unused": "509-517 2291 5546",
}


def disjoint() -> splits.Splits:
    owners: dict[int, tuple[str, str]] = {}
    for split, products in _PRODUCTS.items():
        for product in products.split():
            first, _, last = product.partition("-")
            owners |= dict.fromkeys(range(int(first), int(last or first) + 1), (split, product))
    listed = [owners.get(goal, ("train", "")) for goal in goals.shuffled(GOALS).tolist()]
    product_of = [product for _, product in listed]
    parts: splits.Splits = {}
    for split in "train", "tuning", "dev", "test":
        own = [position for position in range(GOALS) if listed[position][0] == split]
        most = GOALS if split == "train" else splits.HELD_OUT_GOALS
        parts[split] = splits.thinned(own, product_of, most)
    return parts
