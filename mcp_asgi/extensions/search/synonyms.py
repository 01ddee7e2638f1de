"""English words that people and APIs use for the same thing. Each line is one meaning.

A word may have several meanings. Two words that belong together are written as one.
"""

# A query that starts with one of these asks for a tool that only reads.
READING = """
what which who when where how is are was were has have does do did
get show see view list read look tell give display find search check count
"""
# These make one word with a verb that stands earlier, as in "turn the light off".
PARTICLES = "back down in off on out over under up away"

_ACTIONS = """
create add new make insert upload save store write setup
update edit change modify set rename patch fix correct adjust amend replace alter
delete remove destroy erase drop discard rid trash purge clear close throwaway takeout wipe retire
get retrieve read show view fetch see detail open display lookup info
list all every browse overview show which
search find lookup lookfor query filter locate
copy duplicate clone
move relocate transfer reorder putunder
publish golive live release
unpublish offline takedown takeoff hide withdraw
revert restore undo rollback goback putback bringback recover
approve accept confirm signoff
reject decline deny refuse turndown
cancel abort stop calloff terminate
resume continue restart reopen
start begin launch run trigger execute
submit send handin ask request
enable activate turnon unblock
disable deactivate turnoff block suspend ban
assign allocate handover
subscribe follow watch
unsubscribe unfollow unwatch
export download
register registration signup join enrol enroll
login signin authenticate
logout signout
"""

_THINGS = """
user account profile member person people customer
me my own current myself mine self whoami loggedin
admin staff administrator superuser
group team
role permission access rights privilege
organization organisation company tenant workspace
image photo picture pic logo thumbnail avatar screenshot jpg png
document file attachment pdf
page article post entry
comment reply note remark
message email mail notification notify alert
revision version history earlier previous
workflow moderation review
locale language translation translate english spanish french german italian chinese japanese
category section collection department
tag label keyword
setting preference configuration config
health status alive ping uptime
site website domain
schema model structure field
count total howmany statistics stats
issue ticket bug
task todo job
event meeting appointment booking reservation
address location street postcode zip
country nation
product item merchandise sku
basket cart bag trolley
line item
order purchase
checkout pay buy purchase
payment pay charge transaction
invoice bill receipt
refund reimburse moneyback
price cost howmuch expensive cheap fee
voucher coupon discount promo promotion
shipping delivery deliver postage shipment
stock inventory availability available soldout
quantity amount howmany
partner supplier vendor seller
method option way
attribute property field
"""

GROUPS = [line.split() for line in (_ACTIONS + _THINGS).splitlines() if line]
