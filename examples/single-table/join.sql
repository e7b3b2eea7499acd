CREATE VIEW spending AS
SELECT c.name, count(*) AS orders, sum(o.total) AS spent
FROM shop o JOIN shop c ON c.PK = o.PK
WHERE o.type = 'Order' AND c.type = 'Customer' AND o.status <> 'CANCELLED'
GROUP BY c.name;
