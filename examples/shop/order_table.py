"""An MCP App: clients that can show pages get a table of orders, with a button to refund one."""

from datetime import datetime
from decimal import Decimal

from pydantic import BaseModel, Field

from examples.shop.models import Order
from mcp_asgi import Server, Ui

PAGE_SIZE = 10

mcp = Server("order-table")


class Row(BaseModel):
    id: int
    customer: str
    product: str
    quantity: int
    total: Decimal = Field(description="In euros.")
    placed: datetime
    refunded: bool


class Table(BaseModel):
    orders: list[Row]
    has_more: bool


@mcp.tool(ui=Ui("shop/order_table.html", border=True), read_only=True)
def show_orders(request) -> Table:
    """Show the user a table of the newest orders: their own, or for staff everybody's."""
    return table(visible_to(request.user))


@mcp.tool(app_only=True, read_only=True)
def older_orders(request, before: int) -> Table:
    """Get the next rows for the table of orders."""
    return table(visible_to(request.user).filter(pk__lt=before))


def visible_to(user):
    return Order.objects.all() if user.has_perm("shop.view_order") else user.orders.all()


def table(orders):
    found = list(orders.select_related("customer", "product")[: PAGE_SIZE + 1])
    rows = [
        Row(
            id=order.pk,
            customer=order.customer.get_username(),
            product=order.product.name,
            quantity=order.quantity,
            total=order.total,
            placed=order.placed,
            refunded=order.refunded,
        )
        for order in found[:PAGE_SIZE]
    ]
    return Table(orders=rows, has_more=len(found) > PAGE_SIZE)
